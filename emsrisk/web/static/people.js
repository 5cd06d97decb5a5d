// Handles the print button. Polls /changes and reloads #live when the change token differs.
const POLL_INTERVAL_MS = 2000;
const REQUEST_TIMEOUT_MS = 15000;
const getElement = (id) => document.getElementById(id);

async function fetchText(url) {
  const response = await fetch(url, {
    headers: { "X-Background": "1" },
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
  });
  if (response.status === 401) location.assign("/sign-in");
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

async function refreshWorklist() {
  if ((await fetchText("/changes")) === getElement("live").dataset.token) return;
  const page = new DOMParser().parseFromString(await fetchText(location.href), "text/html");
  const currentList = getElement("live");
  const updatedList = page.getElementById("live");
  if (updatedList.innerHTML === currentList.innerHTML) {
    currentList.dataset.token = updatedList.dataset.token;
    return;
  }
  const focusedId = currentList.contains(document.activeElement) && document.activeElement.id;
  currentList.replaceWith(updatedList);
  if (focusedId) getElement(focusedId)?.focus({ preventScroll: true });
  getElement("announcer").textContent = `The list changed at ${new Date().toLocaleTimeString()}.`;
}

async function pollForChanges() {
  try {
    if (!document.hidden) await refreshWorklist();
    getElement("offline").hidden = true;
  } catch {
    getElement("offline").hidden = false;
  }
  setTimeout(pollForChanges, POLL_INTERVAL_MS);
}

if (getElement("live")) setTimeout(pollForChanges, POLL_INTERVAL_MS);
getElement("print")?.addEventListener("click", () => print());
