"""One function a panel: it draws a scene on a canvas."""
