"""Renders prompts to messages. No template engine is imported until a prompt needs it."""
