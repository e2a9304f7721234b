"""The rows. A new module here, with a function `rows()`, is all that a new domain adds."""
