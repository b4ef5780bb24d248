import json
import re

from agentwatch.doorbell import chats

TEXT = "<!channel> <@U012> <@&34> @everyone @here & é"


def test_slack_is_given_no_mention():
    text = json.loads(chats.body("slack", TEXT))["text"]
    assert not re.search(r"[<>]|@\w", text)
    assert text.replace("\u200b", "") == "&lt;!channel&gt; &lt;@U012&gt; &lt;@&amp;34&gt; @everyone @here &amp; é"


def test_discord_is_given_no_mention_and_allowed_none():
    message = json.loads(chats.body("discord", TEXT))
    assert message["allowed_mentions"] == {"parse": []}
    assert not re.search(r"@[\w&]", message["content"])
    assert message["content"].replace("\u200b", "") == TEXT
