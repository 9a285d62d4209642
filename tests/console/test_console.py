"""The console in a real browser: episodes, the pipeline page and gates."""

import json
import re

import pytest
from playwright.async_api import expect

from intentlog import Client
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.trust.keys import public_identity
from intentlog.protocol.verify.proof import verify_proof
from intentlog.stores.postgres import tokens, trust
from tests.support.browser import MARKUP, assert_fits_a_phone, button, downloaded, sign_in
from tests.support.deployment import eventually, intent
from tests.support.proxy import Proxy
from tests.support.timestamp_authority import LocalAuthority


async def test_content_is_escaped_and_a_token_gets_only_its_scopes(service, page, processes):
    huge = "é€" * 400_000
    async with Client.from_env(service.env) as log:
        episode = await log.open_episode(agent=MARKUP, title=f"{MARKUP}\u202e" + "W" * 900)
        await episode.append(
            f"walrus {MARKUP} \u202eup\x1b[31m\U000e0041", metadata={MARKUP: 1}, wait="complete"
        )
        await episode.submit(huge, index=False)
        await episode.submit(b"\xff\x00")
        call = {"function": {"name": MARKUP, "arguments": "x" * 9000}}
        message = json.dumps({"role": "user", "content": "two\nlines", "tool_calls": [call]})
        await episode.submit(message, media_type=MESSAGE_MEDIA_TYPE)
        for number in range(4, 27):
            await episode.submit(f"step {number}")
        await episode.add_context(f"born {MARKUP}", type="retrieval")
        await episode.finish()
        seal = await episode.wait_sealed()

    policy = (await page.goto("/")).headers["content-security-policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
    refusal = await page.request.get("/console/__init__.py")
    assert refusal.status == 404
    reader = await service.token(scopes=["read"])
    await page.get_by_label("Token").fill("il_wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    await page.keyboard.type(f" {reader} \n")  # The field has the focus again.
    await expect(page.get_by_label("Pages").get_by_role("link")).to_have_text(
        ["Episodes", "State", "Gates", "Search"]
    )
    await expect(page.get_by_role("row").last).to_contain_text(f"{MARKUP}\\u202e")
    await assert_fits_a_phone(page)

    await page.goto("/console/#/search")
    await page.get_by_label("Query").fill("walrus")
    await page.keyboard.press("Enter")
    tamed = f"walrus {MARKUP} \\u202eup\\u001b[31m\\u{{e0041}}"
    await expect(page.locator("pre")).to_have_text(tamed)
    assert "walrus" not in page.url
    await page.get_by_role("link", name="Segment 0").click()
    segments = page.get_by_role("article")
    await expect(segments).to_have_count(25)
    await expect(segments.nth(0).locator("pre")).to_have_text(tamed)
    assert await segments.nth(1).locator("pre").text_content() == huge[:600]
    await button(segments.nth(1), "Show more").click()
    assert await segments.nth(1).locator("pre").text_content() == huge[:24_000]
    await expect(segments.nth(2)).to_contain_text("2 bytes that are not text")
    await expect(segments.nth(3).locator("pre")).to_have_text(["two\nlines", "x" * 1500])
    await expect(segments.nth(3).locator(".call code")).to_have_text(MARKUP)
    await button(segments.nth(3), "Show more").press("Enter")
    await expect(segments.nth(3).locator(":focus")).to_have_text("x" * 9000)
    await expect(page.locator("main img, main script")).to_have_count(0)
    await expect(page.locator("button", has_text="Erase")).to_have_count(0)
    await segments.nth(1).locator("summary").click()
    await assert_fits_a_phone(page)
    assert (await downloaded(page, button(page, "Download content"))).read_bytes() == huge.encode()

    await expect(page.locator("aside")).to_contain_text(seal.episode_root_hash)
    for name in ("Download proof", "Download inclusion proof"):
        proof = await downloaded(page, button(page, name))
        assert verify_proof(json.loads(proof.read_bytes())).ok
        assert (await processes.run("verify", proof, "--consistency-only")).code == 0
    await button(page, "Check consistency").click()
    await expect(page.locator("aside")).to_contain_text("Consistent.")
    await expect(page.locator("aside")).not_to_contain_text("Verified")
    await page.get_by_role("link", name="Next page").click()
    await expect(page.locator("pre")).to_have_text(["step 25", "step 26"])
    await page.get_by_role("link", name="1 other node").click()
    await expect(page.locator("pre")).to_have_text([f"born {MARKUP}"])
    await page.goto("/console/#/pipeline")
    await expect(page.locator("main")).to_contain_text("needs the scope operate")
    await tokens.revoke(service.stores.database, tokens.id_of(reader))
    await page.get_by_role("link", name="Episodes").click()
    await expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0

    await sign_in(page, service.env["INTENTLOG_TOKEN"])
    await expect(page.get_by_role("heading", level=1)).to_have_text("Pipeline")
    await page.goto(f"/console/#/episodes/{episode.id}")
    await segments.nth(0).locator("summary").click()
    await button(page, "Erase…").click()
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text("1 node would be erased")
    await page.keyboard.type("GDPR-Art17")
    await page.keyboard.press("Tab")
    await page.keyboard.type("r-1\n")
    await button(dialog, "Close").click()
    await expect(segments.nth(0)).to_contain_text("Erased.")
    await expect(segments.nth(4)).to_contain_text("step 4")
    await expect(page.get_by_role("status")).to_contain_text("1 of 28 nodes erased")

    await service.tamper("UPDATE segments SET content_hash = sha256('') WHERE sequence_index = 5")
    await button(page, "Check consistency").click()
    await expect(page.locator("aside")).to_contain_text("The check failed.")


@pytest.mark.slow
async def test_an_operator_sees_stuck_writes_and_fixes_them(deployment, page):
    episode_id = await deployment.new_episode()
    again, _ = [await deployment.dead_letter(episode_id, text) for text in (b"AGAIN", b"JUNK")]
    await deployment.enqueue(*(intent(episode_id, "append") for _ in range(51)))
    troubles, dialog = page.get_by_label("Troubles"), page.get_by_role("dialog")
    status, phases = page.get_by_role("status"), page.get_by_label("Phases")

    async def skip_to(locator, text):
        """Run the page's clock on, rather than wait for its next refresh."""
        await page.clock.run_for(2000)
        await expect(locator).to_contain_text(re.compile(text))

    await page.clock.install()
    async with (
        Proxy(deployment.env["AWS_ENDPOINT_URL"]) as s3,
        Proxy(deployment.env["INTENTLOG_POSTGRES_URL"]) as postgres,
        deployment.serving(["api"], AWS_ENDPOINT_URL=s3.url, INTENTLOG_POSTGRES_URL=postgres.url),
    ):
        await sign_in(page, await deployment.token("elsewhere", ["operate"]))
        await expect(troubles).to_contain_text("intentlog intents --dead")
        await phases.get_by_role("link", name="queued").click()
        await expect(page.locator("tbody tr")).to_have_count(50)
        await page.get_by_role("link", name="Next page").click()
        await expect(page.locator("tbody tr")).to_have_count(1)

        await page.get_by_role("link", name="dead letters").click()
        await expect(page.locator("tbody tr")).to_have_count(2)
        await assert_fits_a_phone(page)
        await button(page, "Discard…").first.click()
        await expect(dialog).to_contain_text(str(again))
        await page.keyboard.press("Enter")  # Cancel has the focus.
        await expect(dialog).to_have_count(0)
        await button(page, "Discard…").last.click()
        await button(dialog, "Discard").click()
        await button(dialog, "Close").click()
        await expect(page.locator("tbody tr")).to_have_count(1)
        await page.get_by_role("link", name=str(again)).click()
        await expect(page.locator("main")).to_contain_text("Refused, failed")
        await button(page, "Resubmit…").click()
        await button(dialog, "Resubmit").click()
        await dialog.get_by_role("link").click()
        stores = ["Postgres", "S3", "Postgres", "Redis"]
        await expect(page.locator(".timeline .store")).to_have_text(stores)
        assert await deployment.contents(episode_id) == [b"AGAIN"]

        await page.get_by_role("link", name="Pipeline").click()
        await button(page, "Sweep…").click()
        await expect(dialog).to_contain_text(re.compile(r"Dry run: \d+ would be"))
        assert b"JUNK" in await deployment.everything_in_s3()
        await button(dialog, "Sweep").click()
        await button(dialog, "Close").click()
        await expect(dialog).to_have_count(0)
        assert b"JUNK" not in await deployment.everything_in_s3()

        await phases.get_by_role("link").first.focus()
        s3.mode = "fail"
        await skip_to(troubles, r"queued stuck behind S3 since \d{4}-.*intentlog doctor")
        await expect(status).to_have_text("S3 is down")
        await expect(phases.get_by_role("link").first).to_be_focused()
        await assert_fits_a_phone(page)

        s3.mode, postgres.mode = "pass", "fail"
        await skip_to(troubles, "Postgres is out of reach")
        await expect(status).to_have_text("The figures below are stale")
        await expect(page.locator(".stale .figure").first).to_have_text("51")
        await sign_in(page, deployment.env["INTENTLOG_TOKEN"])  # As one who has just been woken.
        await expect(status).to_have_text("No figures can be read")
        await expect(troubles).to_contain_text("Postgres is out of reach")
        postgres.mode = "pass"
        await skip_to(page.locator(".health"), "Live")

        slow_down = {"status": 429, "headers": {"retry-after": "1"}, "json": {"detail": "Slower."}}
        await page.route("**/status", lambda route: route.fulfill(**slow_down))
        await skip_to(page.locator(".health"), "stale.*Slower")
        await page.unroute_all()

    await skip_to(troubles, "The service is out of reach.*intentlog status")
    await expect(status).to_have_text("The figures below are stale")


@pytest.mark.slow
async def test_a_person_decides_gates_and_sees_who_signed_and_witnessed_the_seal(
    deployment, page, tmp_path
):
    asked = r'{"run":"ls","run":"\u0072m \\u202e\u202e\u200d","n":12345678901234567891,"x":%s}'
    shown = r'{ "run": "ls", "run": "rm \\u202e\u202e\u200d", "n": 12345678901234567891, "x": %s }'
    cards, dialog = page.get_by_role("article"), page.get_by_role("dialog")
    seal = page.locator("aside")

    await page.clock.install()
    await trust.require_witnesses(deployment.stores.database, "test", 1)
    with LocalAuthority(tmp_path / "tsa") as authority:
        settings = {
            "INTENTLOG_ROOT_KEY": bytes(range(32)).hex(),
            "INTENTLOG_TSA_URL": authority.url,
        }
        async with deployment.serving(**settings), deployment.client() as log:
            episode = await log.open_episode(agent=MARKUP)
            await episode.append("A plan.")
            first = await episode.raise_gate("Taken by another", blocking=False)
            hostile = (asked % json.dumps(MARKUP)).encode()
            await deployment.enqueue(
                (intent(episode.id, "gate"), hostile)
            )  # As no client would spell it.
            await episode.raise_gate("W" * 9000 + " b\u0430nk.exampl\u0435\n\u0434\u0430")
            _, second, third = [gate async for gate in log.gates()]

            await sign_in(page, await deployment.token(scopes=["approve"]))
            await expect(page.get_by_label("Pages").get_by_role("link")).to_have_text(["Gates"])
            await expect(cards.locator(".pill")).to_have_text(["advisory", "blocking", "blocking"])
            lines = await cards.nth(1).locator(".json > div").all_text_contents()
            assert " ".join(map(str.strip, lines)) == shown % json.dumps(MARKUP)
            await expect(cards.last).to_contain_text("W" * 9000)
            await expect(cards.last.locator("mark")).to_have_text([r"\u0430", r"\u0435"])
            await expect(page.locator("main img, main script, main a")).to_have_count(0)
            await assert_fits_a_phone(page)

            await button(cards.first, "Approve…").click()
            await dialog.get_by_label("Your name").fill("Zoë")
            await episode.decide_gate(first, "rejected")
            await page.clock.run_for(5000)
            await expect(cards).to_have_count(2)  # The list has refreshed, behind the dialog.
            await expect(dialog.get_by_label("Your name")).to_have_value("Zoë")
            await button(dialog, "Approve").click()
            await expect(dialog.get_by_role("alert")).to_contain_text("is already rejected")
            await button(dialog, "Cancel").click()

            await button(cards.first, "Modify…").click()
            await button(dialog, "Modify").click()  # The name is still filled in.
            await expect(dialog.locator("textarea:invalid")).to_be_focused()
            await page.keyboard.type("Only €5")
            await button(dialog, "Modify").click()
            await button(dialog, "Close").click()
            gate = await episode.gate(second)
            assert (gate.decision, gate.decided_by, gate.rationale) == (
                "modified",
                "Zoë",
                "Only €5",
            )

            await expect(cards).to_have_count(1)
            await button(cards, "Approve…").click()
            await episode.append("The agent goes on.")
            await button(dialog, "Approve").click()
            await expect(dialog.get_by_role("alert")).to_contain_text("has gone on to 1")
            await button(dialog, "Cancel").click()
            await expect(cards.get_by_role("button")).to_have_text(["Reject…", "Escalate…"])

            await episode.finish()
            await sign_in(page, await deployment.token(scopes=["read"]))
            await page.get_by_role("link", name="Gates").click()
            await expect(cards.locator(".pill")).to_have_text(["blocking", "stale"])
            await expect(cards.get_by_role("button")).to_have_count(0)
            await cards.get_by_role("link").click()
            await expect(seal).to_contain_text("a person decides 1 blocking gate")

            await episode.decide_gate(third, "rejected")
            await eventually(
                lambda: deployment.value("SELECT episode_root_hash FROM intentlog.episodes")
            )
            await page.get_by_role("link", name="other nodes").click()
            await expect(seal).to_contain_text("waits for witnesses")
            await episode.witness(bytes(range(32, 64)).hex(), name="auditor")
            await eventually(
                lambda: deployment.sql("SELECT 1 FROM intentlog.nodes WHERE type = 'anchor'")
            )
            await page.reload()
            key = public_identity(bytes(range(32)))
            await expect(seal).to_contain_text(re.compile(f"{key}.*auditor.*stamped"))
            await expect(cards.last).to_contain_text("time-stamped the seal")
            assert len(await cards.last.text_content()) < 800  # The receipt is left out.
