"""Any Gymnasium environment as a device."""
