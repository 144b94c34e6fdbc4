"""Each module here has a SERVICE. They come from the recipes that include the gate."""
