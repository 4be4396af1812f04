"""Running chapters and building the site. Nothing here imports torch."""
