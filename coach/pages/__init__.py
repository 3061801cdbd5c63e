"""What the viewer and the recorder share: a page with nothing from outside, and a server for this machine alone."""
