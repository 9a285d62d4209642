"""Three agents disagree about a date, correct each other, and replay why."""

import asyncio
from uuid import uuid4

from intentlog import Client


async def main() -> None:
    async with Client.from_env() as log:
        sales, supply, planner = [
            await log.open_episode(agent=name, title="Launch date")
            for name in ("sales", "supply", "planner")
        ]
        launch = f"launch-{uuid4().hex[:8]}"  # State outlives episodes, so each run has its own.

        # Two agents say what they know, and why.
        promise = await sales.write_entry(
            {"topic": launch, "date": "1 May"}, intent="Our largest customer expects 1 May"
        )
        await supply.write_entry(
            {"topic": launch, "date": "1 July"}, intent="The chips arrive late in June"
        )

        # The third finds that they disagree.
        found = await log.state.reckon("planner", topic=launch)
        said = {entry.id: entry for entry in found.entries}
        for clash in found.disagreements:
            print(
                said[clash.earlier].agent, "and", said[clash.later].agent, "differ on", clash.keys
            )

        # Anyone may correct an entry. An old id means the newest in its chain.
        await supply.supersede(
            promise, {"topic": launch, "date": "15 July"}, intent="Assembly takes two more weeks"
        )
        await sales.supersede(
            promise, {"topic": launch, "date": "1 July"}, intent="The customer takes it unassembled"
        )
        found = await log.state.reckon("planner", topic=launch)
        print("disagreements left:", len(found.disagreements))

        # The planner tries the date on a branch, and then makes it the plan.
        date = f"/plans/{launch}/date"
        await planner.branch(launch, intent="Try the date out")
        await planner.commit({date: "1 July"}, intent="Both teams agree", branch=launch)
        await planner.merge(launch, intent="Adopt the date")

        # Later, anyone can ask why.
        async for step in log.state.replay(entry=promise):
            print(f"{step.agent} said {step.entry['date']}: {step.intent}")
        blamed = await log.state.blame(date)
        print(f"{blamed.agent} set {await log.state.get(date)}: {blamed.intent}")

        for episode in (sales, supply, planner):
            await episode.finish()


asyncio.run(main())
