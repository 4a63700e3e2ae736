"""The objectives. A game names its players and their losses; the engine does the rest."""
