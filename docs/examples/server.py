"""An asyncio server on loopback hands requests to a model process, which is killed and restarted.

A request is a line of numbers. The answer is their sum, or "timeout".
"""

import asyncio
import itertools
import multiprocessing
from multiprocessing.process import BaseProcess

import numpy as np

import strideview as sv

TIMEOUT = 2.0


def model(requests: sv.Queue, answers: sv.Queue) -> None:
    while True:
        number, values = requests.get()
        answers.put((number, float(values.sum())))


class Server:
    def __init__(self) -> None:
        self.requests, self.answers = sv.Queue(maxsize=8), sv.Queue()
        self.numbers = itertools.count()
        self.pending: dict[int, asyncio.Future[float]] = {}

    def start_model(self) -> BaseProcess:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=model, args=(self.requests, self.answers), daemon=True)
        process.start()
        return process

    async def deliver_answers(self) -> None:
        async for number, answer in self.answers:  # It ends when the queue is closed.
            if (future := self.pending.get(number)) and not future.done():
                future.set_result(answer)

    async def ask(self, values: np.ndarray) -> str:
        number = next(self.numbers)
        self.pending[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(TIMEOUT):
                await self.requests.aput((number, values))
                return str(await self.pending[number])
        except TimeoutError:
            return "timeout"
        finally:
            del self.pending[number]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async for line in reader:
            writer.write(f"{await self.ask(np.array(line.split(), float))}\n".encode())
            await writer.drain()
        writer.close()


async def client(port: int, number: int) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{number} 0.5\n".encode())
    answer = await reader.readline()
    writer.close()
    await writer.wait_closed()
    return "right" if answer.strip() == b"%.1f" % (number + 0.5) else answer.decode().strip()


async def main() -> None:
    server = Server()
    delivery = asyncio.create_task(server.deliver_answers())
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]

        async def report(when: str) -> None:
            answers = await asyncio.gather(*(client(port, number) for number in range(50)))
            print(f"{when}: {answers.count('right')} right, {answers.count('timeout')} timed out")

        for when in ("at first", "after a restart"):
            process = server.start_model()
            while await client(port, 0) == "timeout":  # The model is still loading.
                pass
            await report(when)
            process.kill()
            process.join()
            if when == "at first":
                await report("with the model killed")
    server.answers.close()
    await delivery


if __name__ == "__main__":
    asyncio.run(main())
