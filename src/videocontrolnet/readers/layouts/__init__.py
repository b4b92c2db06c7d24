"""One way of laying out a shot's files a module."""
