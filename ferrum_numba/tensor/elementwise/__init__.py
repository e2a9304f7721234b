"""One elementwise engine for both back ends, and the functions that it runs."""
