"""Watch an episode while an agent writes it. The reader could be any other process."""

import asyncio

from intentlog import Client, Episode


async def work(episode: Episode) -> None:
    for step in ("Read the ticket.", "Found the bug.", "Sent a fix."):
        await episode.append(step, type="REASONING")
    await episode.finish()


async def watch(episode: Episode) -> None:
    # To resume after a restart, pass the last sequence index that you saw, plus one.
    async for segment in episode.follow(start=0):
        print(segment.sequence_index, segment.text)
    print("The episode has ended.")


async def main() -> None:
    async with Client.from_env() as log:
        episode = await log.open_episode(agent="coder")
        await asyncio.gather(watch(log.episode(episode.id)), work(episode))


asyncio.run(main())
