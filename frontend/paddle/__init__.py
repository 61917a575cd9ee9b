"""Reads Paddle 3 exports, without Paddle."""
