"""The pages for browsers, with their HTML, CSS and JavaScript. They hold no data, and call the JSON routes."""
