"""Admits the sandbox's owner to services that give control of it, and starts them on first use."""
