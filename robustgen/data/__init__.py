"""Reading, encoding and corrupting tables, images and text."""
