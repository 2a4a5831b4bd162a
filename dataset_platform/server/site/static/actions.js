// Conveniences only: every form works without them.

for (const group of document.querySelectorAll("[data-choices]")) {
  group.querySelector(".buttons").hidden = false;
  for (const button of group.querySelectorAll("[data-check]")) {
    button.addEventListener("click", () => {
      for (const box of group.querySelectorAll("input")) box.checked = button.dataset.check === "all";
    });
  }
}
for (const field of document.querySelectorAll("[data-select]")) {
  field.addEventListener("focus", () => field.select());
}
