"""Route handlers, with one module per page or group of related pages."""
