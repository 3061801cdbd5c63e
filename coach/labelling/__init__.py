"""Makes label sets, and checks PRMs against them."""
