"""Records, patient identity, visits and histories."""
