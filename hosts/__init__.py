"""The interfaces of other libraries, served by anyshape. They hold no semantics of ops."""
