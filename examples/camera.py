"""A conjoint study: what do buyers value in a camera, and how much do they differ?

Each of 332 respondents chose 16 times among four cameras and buying none. Prices are in hundreds of dollars.
"""

from pathlib import Path

import clogit

HERE = Path(__file__).parent
OUTPUT = HERE / "output"
OUTPUT.mkdir(exist_ok=True)

cameras, features = HERE / "data" / "camera.csv", "pixels + zoom + video + swivel + wifi + price"
plain = clogit.fit(f"choice ~ brand + {features} + strata(id, task)", cameras)
mixed = clogit.fit(f"choice ~ brand + ({features} || id) + strata(id, task)", cameras, lognormal={"price": "negative"})
latent = clogit.fit(f"choice ~ (brand + {features} | id) + strata(id, task)", cameras, classes=3)

labels = {
    "brand": "Brand",
    "pixels": "More pixels",
    "zoom": "Higher zoom",
    "video": "Video",
    "swivel": "Swivel display",
    "wifi": "Wi-Fi",
    "price": "Price ($100)",
}
fits = {"Plain": plain, "Mixed": mixed, "Three classes": latent}
table = clogit.table(fits, scale="coefficient", stars=True, labels=labels)
table.save(OUTPUT / "camera.md")
table.save(OUTPUT / "camera.tex")
print(table)

none = {"brand": "none"}
tables = {
    "worths": (worths := clogit.choice.part_worths(mixed, opt_out=none, labels=labels)),
    "importance": clogit.choice.importance(mixed, opt_out=none, labels=labels),
    "importance_by_class": clogit.choice.importance(latent, opt_out=none, by_class=True, labels=labels),
    "pay": clogit.choice.willingness_to_pay(mixed, labels=labels),
}
for name, each in tables.items():
    each.save(OUTPUT / f"camera_{name}.md")
    print(f"\n{each.to_markdown()}")
worths.plot().figure.savefig(OUTPUT / "camera.png", dpi=150)
