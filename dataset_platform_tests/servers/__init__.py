"""Real servers on the loopback address. Each starts when a test first asks for it; each test gets an empty place."""
