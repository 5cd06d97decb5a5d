"""The Maine study: population-wide prediction of an emergency visit within six months."""
