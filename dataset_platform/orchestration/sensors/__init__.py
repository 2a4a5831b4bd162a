"""The sensors. `runner` holds the one loop that they all run on; each other module says what a sensor does per key."""
