"""Have SmolLM2-135M write data/training-text.txt. Run: python data/scripts/make_training_text.py"""

import random
import re
from pathlib import Path

import pandas as pd
import torch
from circuit_audit import load_model
from circuit_audit.progress import track
from circuit_audit.storage import write_text

DATA = Path(__file__).parents[1]
PASSAGES, NEW_TOKENS, BATCH = 2048, 64, 256
PLACE_OPENINGS = [
    "{city} is a city in {country}",
    "{country} is a country",
    "{city}, {country}'s",
    "Travellers who reach {city}",
    "The history of {country}",
    "Most people in {country} live",
    "The government of {country}, based in",
    "News from {city}:",
    "What are the largest cities in {country}?",
    "She left {country} and settled in",
]
TOPIC_OPENINGS = [
    "{Topic} is",
    "A short history of {topic}.",
    "Question: Why does {topic} matter? Answer:",
    "When I first learned about {topic},",
    "Here are three facts about {topic}:",
    '"Tell me about {topic}," said',
    "Researchers who study {topic}",
    "The most famous name in {topic} is",
]
TOPICS = """
    music, painting, football, chess, cooking, farming, medicine, chemistry, physics, astronomy,
    algebra, programming, banking, law, poetry, cinema, religion, philosophy, weather, wildlife,
    gardening, sailing, railway travel, architecture, education, politics, trade, war, language,
    electricity, nutrition, fashion, geology, genetics, tennis, photography, sleep, carpentry
"""


def openings(draw: random.Random) -> list[str]:
    places = pd.read_csv(DATA / "cities.csv").to_numpy().tolist()
    topics = [topic.strip() for topic in TOPICS.split(",")]
    texts = []
    for _ in range(PASSAGES):
        (country, city), topic = draw.choice(places), draw.choice(topics)
        opening = draw.choice(draw.choice([PLACE_OPENINGS, TOPIC_OPENINGS]))
        text = opening.format(country=country, city=city, topic=topic, Topic=topic.capitalize())
        texts.append(text[0].upper() + text[1:])
    return texts


def audit_prompt() -> re.Pattern[str]:
    """Matches any template of the audit, whatever fills it."""
    templates = (DATA / "templates.txt").read_text().splitlines()
    patterns = (re.escape(line).replace(r"\{\}", ".{1,40}") for line in templates)
    return re.compile("|".join(patterns), re.IGNORECASE)


def main() -> None:
    model = load_model("HuggingFaceTB/SmolLM2-135M")
    tokenizer = model.tokenizer
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    starts = [tokenizer.eos_token + text for text in openings(random.Random(0))]
    torch.manual_seed(0)
    passages = []
    for first in track(range(0, PASSAGES, BATCH), "Writing"):
        batch = tokenizer(starts[first : first + BATCH], padding=True, return_tensors="pt")
        written = model.network.generate(
            **batch.to(model.device),
            do_sample=True,
            top_k=40,
            temperature=0.9,
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )
        passages += tokenizer.batch_decode(written, skip_special_tokens=True)
    banned = audit_prompt()
    lines = [" ".join(passage.split()) for passage in passages]
    write_text(DATA / "training-text.txt", "".join(f"{x}\n" for x in lines if not banned.search(x)))


if __name__ == "__main__":
    main()
