// Modal dialogs.
import { createButton, createElement, setChildren } from "../lib/dom.js";

/** Open an empty dialog, which is removed when it closes. */
export function openDialog(title) {
  const body = createElement("div.dialog-body.stack");
  const errorElement = createElement("p.error", { role: "alert" });
  const closeButton = createButton("Close", () => dialog.close());
  const footer = createElement("footer", closeButton);
  const dialog = createElement("dialog", { ariaLabel: title }, createElement("h2", title), body, errorElement, footer);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();

  /** Run the asynchronous `operation` in the busy state, and show its error in the dialog. */
  async function runOperation(operation) {
    errorElement.textContent = "";
    dialog.ariaBusy = true;
    try {
      await operation();
    } catch (error) {
      if (error.status === 401) dialog.close();
      errorElement.textContent = error.message;
    } finally {
      dialog.ariaBusy = false;
    }
  }

  /** Replace the content. If there is an `action`, { label, className, run }, add the button that confirms it. */
  function setContent(children, action = null) {
    setChildren(body, children);
    const confirmAction = () => dialog.ariaBusy === "true" || runOperation(action.run);
    closeButton.textContent = action ? "Cancel" : "Close";
    setChildren(
      footer,
      closeButton,
      action && createButton(action.label, confirmAction, action.className ?? "primary"),
    );
    closeButton.focus();
  }

  return { setContent, runOperation };
}
