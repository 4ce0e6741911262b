"""Our own methods. They are not from either paper; lesson 06 derives them."""
