"""Features and labels of the super-user model."""
