"""What adapting to an unlabelled domain needs besides its game."""
