"""Scenarios for the gRPC SDK."""
