"""An OpenGL pixel buffer as a backend: OpenGL draws, and strideview reads and writes its pixels.

It needs PyOpenGL and an EGL. Mesa's software one will do (Debian: libegl1 libgl1 libgl1-mesa-dri).
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any

os.environ |= {"PYOPENGL_PLATFORM": "egl", "EGL_PLATFORM": "surfaceless"}

from OpenGL import EGL, GL

import strideview as sv

WIDTH, HEIGHT = 64, 48


class PixelBuffer:
    name = "OpenGL pixel buffer"

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.id = nbytes, GL.glGenBuffers(1)
        GL.glBindBuffer(GL.GL_PIXEL_PACK_BUFFER, self.id)
        GL.glBufferData(GL.GL_PIXEL_PACK_BUFFER, nbytes, None, GL.GL_DYNAMIC_READ)

    @contextlib.contextmanager
    def map(self, offset: int, nbytes: int, mode: str) -> Iterator[Any]:
        access = GL.GL_MAP_READ_BIT | (GL.GL_MAP_WRITE_BIT if mode == "w" else 0)
        GL.glBindBuffer(GL.GL_PIXEL_PACK_BUFFER, self.id)
        address = GL.glMapBufferRange(GL.GL_PIXEL_PACK_BUFFER, offset, nbytes, access)
        try:
            yield (ctypes.c_uint8 * nbytes).from_address(address)
        finally:
            GL.glUnmapBuffer(GL.GL_PIXEL_PACK_BUFFER)


def open_context() -> None:
    display = EGL.eglGetDisplay(EGL.EGL_DEFAULT_DISPLAY)
    EGL.eglInitialize(display, None, None)
    EGL.eglBindAPI(EGL.EGL_OPENGL_API)
    wanted = [EGL.EGL_SURFACE_TYPE, EGL.EGL_PBUFFER_BIT, EGL.EGL_ALPHA_SIZE, 8, EGL.EGL_RED_SIZE, 8]
    wanted += [EGL.EGL_RENDERABLE_TYPE, EGL.EGL_OPENGL_BIT, EGL.EGL_NONE]
    config, count = EGL.EGLConfig(), EGL.EGLint()
    EGL.eglChooseConfig(display, wanted, ctypes.pointer(config), 1, ctypes.pointer(count))
    size = [EGL.EGL_WIDTH, WIDTH, EGL.EGL_HEIGHT, HEIGHT, EGL.EGL_NONE]
    surface = EGL.eglCreatePbufferSurface(display, config, size)
    context = EGL.eglCreateContext(display, config, EGL.EGL_NO_CONTEXT, None)
    EGL.eglMakeCurrent(display, surface, surface, context)


open_context()
GL.glClearColor(0, 0, 1, 1)
GL.glClear(GL.GL_COLOR_BUFFER_BIT)
GL.glEnable(GL.GL_SCISSOR_TEST)
GL.glScissor(0, 0, WIDTH, 8)
GL.glClearColor(1, 0, 0, 1)
GL.glClear(GL.GL_COLOR_BUFFER_BIT)
buffer = PixelBuffer(HEIGHT * WIDTH * 4)
GL.glReadPixels(0, 0, WIDTH, HEIGHT, GL.GL_RGBA, GL.GL_UNSIGNED_BYTE, ctypes.c_void_p(0))

# OpenGL's rows run upwards. Turning them and dropping alpha transfers nothing.
image = sv.from_backend(buffer, "uint8", (HEIGHT, WIDTH, 4))[::-1, :, :3]
planes = image.transpose(2, 0, 1).copy()
print("top and bottom:", planes[:, 0, 0].tolist(), planes[:, -1, 0].tolist())

with image[-1, :2].map("w") as window:
    window.numpy()[:, 1] = 200
print("OpenGL now reads:", GL.glGetBufferSubData(GL.GL_PIXEL_PACK_BUFFER, 4, 8).tolist())
