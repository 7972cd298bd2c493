// The gallery of page.html. Only one page of rows is in the document, and names are inserted only as text.

const PAGE_SIZE = 50;
const getElement = (id) => document.getElementById(id);
const report = JSON.parse(getElement("data").textContent);
const metricKeys = Object.keys(report.metrics);
let pageIndex = 0;

function createElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function setOptions(id, labels, selectedLabel) {
  getElement(id).replaceChildren(...labels.map((label) => createElement("option", label)));
  getElement(id).selectedIndex = Math.max(labels.indexOf(selectedLabel), 0);
}

function getDataset() {
  return report.datasets[getElement("dataset").selectedIndex];
}

// Returns NaN if the method has no map of the image.
function getScore(image, methodIndex) {
  return image.scores[methodIndex]?.[getElement("metric").selectedIndex] ?? NaN;
}

function getSortValue(image) {
  const secondIndex = getElement("second").selectedIndex - 1;
  return getScore(image, getElement("first").selectedIndex) - (secondIndex < 0 ? 0 : getScore(image, secondIndex));
}

function listImages() {
  const filter = getElement("filter").value.toLowerCase();
  const images = getDataset().images.filter((image) => image.name.toLowerCase().includes(filter));
  const order = getElement("order").value;
  if (order === "by name") {
    const collator = new Intl.Collator("en", { numeric: true });
    return images.sort((a, b) => collator.compare(a.name, b.name));
  }
  const isLowerBetter = metricKeys[getElement("metric").selectedIndex] === "mae";
  const sign = (order === "best first") === isLowerBetter ? 1 : -1;
  return images
    .map((image) => ({ image, key: sign * getSortValue(image) }))
    .sort((a, b) => isNaN(a.key) - isNaN(b.key) || a.key - b.key)
    .map(({ image }) => image);
}

function createRow(image) {
  const dataset = getDataset();
  const formatScore = (value) => (isNaN(value) ? "-" : value.toFixed(3));
  const hasDifference = getElement("second").selectedIndex > 0;
  const label = createElement("span", hasDifference ? `, difference ${formatScore(getSortValue(image))}` : "");
  label.prepend(createElement("span", image.name, "name"));
  label.style.gridColumn = `span ${dataset.references.length}`;
  const scores = dataset.methods.map((_, index) => createElement("span", formatScore(getScore(image, index))));
  const caption = createElement("figcaption", "", "columns");
  caption.append(label, ...scores);
  const row = createElement("figure", "");
  row.append(caption, Object.assign(new Image(), { alt: "", src: `data:image/jpeg;base64,${image.thumbnail}` }));
  return row;
}

function showPage(index) {
  const images = listImages();
  const start = index * PAGE_SIZE;
  const stop = Math.min(start + PAGE_SIZE, images.length);
  pageIndex = index;
  getElement("rows").replaceChildren(...images.slice(start, stop).map(createRow));
  getElement("position").textContent = images.length ? `${start + 1} to ${stop} of ${images.length}` : "no image";
  getElement("previous").disabled = start === 0;
  getElement("next").disabled = stop === images.length;
  if (getElement("gallery").getBoundingClientRect().top < 0) {
    getElement("gallery").scrollIntoView();
  }
}

function showDataset(firstMethod, secondMethod) {
  const dataset = getDataset();
  setOptions("first", dataset.methods, firstMethod);
  setOptions("second", ["(nothing)", ...dataset.methods], secondMethod);
  const headings = [...dataset.references, ...dataset.methods];
  getElement("headings").replaceChildren(...headings.map((heading) => createElement("span", heading)));
  showPage(0);
}

const getSelectedText = (id) => getElement(id).selectedOptions[0].textContent;
getElement("dataset").onchange = () => showDataset(getSelectedText("first"), getSelectedText("second"));
for (const id of ["metric", "first", "second", "order", "filter"]) {
  getElement(id).oninput = () => showPage(0);
}
getElement("previous").onclick = () => showPage(pageIndex - 1);
getElement("next").onclick = () => showPage(pageIndex + 1);

setOptions("dataset", report.datasets.map((dataset) => dataset.title));
setOptions("metric", Object.values(report.metrics), report.metrics.s);
showDataset(...report.compared);
