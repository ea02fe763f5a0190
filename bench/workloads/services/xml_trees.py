"""Large XML documents are parsed by lxml on a few threads, and only a summary of each is kept."""

from concurrent.futures import ThreadPoolExecutor

from lxml import etree


def summarise(rows):
    text = (
        b"<r>"
        + b"".join(b'<s n="%d" size="%d">part %d</s>' % (i, i * 7 % 1000, i) for i in range(rows))
        + b"</r>"
    )
    return f"{sum(int(part.get('size')) for part in etree.fromstring(text)):>1000}"


def run():
    workers = ThreadPoolExecutor(4)
    summaries = list(workers.map(summarise, [150_000, 60_000, 180_000, 90_000] * 2))
    return sum(map(int, summaries)), summaries, workers
