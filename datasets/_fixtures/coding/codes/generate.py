import csv
from pathlib import Path

here = Path(__file__).parent
rows = csv.DictReader((here / "codes.csv").read_text().splitlines())
(here / "codes.py").write_text("".join(f"{row['name']} = {row['number']}\n" for row in rows))
