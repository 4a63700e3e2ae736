"""One robust fit, from examples and a recipe to a result."""
