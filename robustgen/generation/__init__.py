"""What training a GAN needs besides its game: a code for tables, the settings, and the choice among samples."""
