"""Follows the relative links of Markdown pages."""

import re

FENCED = re.compile(r"^```.*?^```", re.M | re.S)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^]]+\]: +(\S+)", re.M)
ABSOLUTE = re.compile(r"[a-z]+:")


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def leads_somewhere(page, link, top):
    name, _, anchor = link.partition("#")
    target = (page.parent / name if name else page).resolve()
    return (target.is_relative_to(top.resolve()) and target.exists()
            and (not anchor or anchor in anchors(target)))


def dead_links(pages, top):
    """As "PAGE: LINK", each link that leads to no file under `top`, or to no heading of it."""
    links = [(page, inline or defined) for page in pages
             for inline, defined in LINK.findall(prose(page))]
    assert links, "the pages have no links"
    return [f"{page.relative_to(top)}: {link}" for page, link in links
            if not ABSOLUTE.match(link) and not leads_somewhere(page, link, top)]
