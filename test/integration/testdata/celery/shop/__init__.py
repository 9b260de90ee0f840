"""A Django project, which is also its only application."""
