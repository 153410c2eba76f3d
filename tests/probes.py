"""Measures, interrupts and stops processes, in each system's own way.

It imports little, since `support.run` gives it to code whose memory is being measured.
"""

import ctypes
import os
import signal
import sys

WINDOWS = sys.platform == "win32"

if WINDOWS:
    kernel32 = ctypes.WinDLL("kernel32")
    THIS_PROCESS = ctypes.c_void_p(-1)

    def _counters():
        """PROCESS_MEMORY_COUNTERS, as words."""
        words = (ctypes.c_size_t * 9)()
        assert kernel32.K32GetProcessMemoryInfo(THIS_PROCESS, words, ctypes.sizeof(words))
        return words


def _status(field):
    with open("/proc/self/status") as status:
        return int(dict(line.split(":", 1) for line in status)[field].split()[0])


def peak_kib():
    """The most that this process has had resident."""
    if WINDOWS:
        return _counters()[1] >> 10
    if sys.platform == "linux":
        return _status("VmHWM")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def private_kib():
    """What this process has of memory that is no file's."""
    if WINDOWS:
        return _counters()[7] >> 10
    if sys.platform == "linux":
        return _status("RssAnon")
    words = (ctypes.c_uint64 * 12)()  # rusage_info_v0, whose tenth word is the footprint
    assert ctypes.CDLL(None).proc_pid_rusage(os.getpid(), 0, words) == 0
    return words[9] >> 10


def page_faults():
    if WINDOWS:
        return _counters()[0] >> 32
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def signal_in(seconds, handler=signal.default_int_handler):
    """Has a signal come from outside the interpreter, so that it needs no GIL to arrive."""
    if WINDOWS:
        # As with Ctrl-C, the C library raises it on a thread of the system's.
        signal.signal(signal.SIGINT, handler)
        timer, send = ctypes.c_void_p(), ctypes.CDLL("ucrtbase")["raise"]
        number, due = ctypes.c_void_p(signal.SIGINT), int(1000 * seconds)
        assert kernel32.CreateTimerQueueTimer(ctypes.byref(timer), None, send, number, due, 0, 0)
    else:
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, seconds)


def forbid(address, nbytes):
    """Makes any access to these pages a crash."""
    address, nbytes = ctypes.c_void_p(address), ctypes.c_size_t(nbytes)
    if WINDOWS:
        assert kernel32.VirtualProtect(address, nbytes, 1, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(address, nbytes, 0) == 0


def make_sparse(file, nbytes):
    """Lengthens an empty file. On Windows, `truncate` would write every zero."""
    if WINDOWS:
        import msvcrt

        handle, count = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno())), ctypes.c_ulong()
        set_sparse = 0x900C4, None, 0, None, 0, ctypes.byref(count), None
        assert kernel32.DeviceIoControl(handle, *set_sparse)
        file.seek(nbytes)
        assert kernel32.SetEndOfFile(handle)
    else:
        file.truncate(nbytes)


def on_a_native_thread(function, argument):
    """Calls a C function on a thread that Python has never seen, and waits for it."""
    if WINDOWS:
        kernel32.CreateThread.restype = ctypes.c_void_p
        thread = kernel32.CreateThread(None, ctypes.c_size_t(0), function, argument, 0, None)
        assert kernel32.WaitForSingleObject(ctypes.c_void_p(thread), -1) == 0
    else:
        libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
        assert libc.pthread_create(ctypes.byref(thread), None, function, argument) == 0
        libc.pthread_join(thread, None)


def stop(process):
    """Stops a multiprocessing.Process wherever it is."""
    if WINDOWS:
        ctypes.WinDLL("ntdll").NtSuspendProcess(ctypes.c_void_p(process.sentinel))
    else:
        os.kill(process.pid, signal.SIGSTOP)


def resume(process):
    if WINDOWS:
        assert ctypes.WinDLL("ntdll").NtResumeProcess(ctypes.c_void_p(process.sentinel)) == 0
    else:
        os.kill(process.pid, signal.SIGCONT)
