// Conveniences only: every upload page works without them.

for (const zone of document.querySelectorAll(".drop")) {
  const input = zone.querySelector("input");
  zone.addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  zone.addEventListener("dragleave", () => zone.classList.remove("over"));
  zone.addEventListener("drop", (event) => {
    event.preventDefault();
    input.files = event.dataTransfer.files;
    input.form.requestSubmit();
  });
}

// A list that was changed but not applied must not be taken for what will be loaded.
for (const form of document.querySelectorAll("form:has(select)")) {
  form.addEventListener("change", () => {
    form.querySelector("button").classList.remove("quiet");
    for (const button of document.querySelectorAll("form[action$='/load'] button:not([formaction])")) {
      button.disabled = true;
      button.textContent = "Apply your change above first";
    }
  });
}

for (const form of document.querySelectorAll("form[data-busy]")) {
  form.addEventListener("submit", (event) => {
    const button = event.submitter ?? form.querySelector("button");
    button.setAttribute("aria-busy", "true");
    window.addEventListener("pageshow", () => button.removeAttribute("aria-busy"));
  });
}
