"""A MkDocs hook that lays the site out like the repository, so that each link works in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
PAGES = "*.md", "LICENSE", "docs/*.md", "docs/*.png", "docs/*.ipynb", "sample_images/README.md"


def on_files(files, config):
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    names = [path.relative_to(ROOT).as_posix() for pages in PAGES for path in ROOT.glob(pages)]
    place = str(ROOT), config.site_dir, config.use_directory_urls
    return Files([*of_theme, *(File(name, *place) for name in sorted(names))])
