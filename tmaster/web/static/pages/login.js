import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { alertBox } from "../parts/controls.js";

export function loginPage(notice, onLogin) {
  const alert = alertBox();
  const backend = h("select", { name: "eauth" });
  const choice = h("label", { hidden: true }, "Back end", backend);
  const button = h("button.primary", {}, "Log in");
  alert.textContent = notice;

  async function offerBackends() {
    const { eauth } = await get("login");
    if (!eauth.length) throw new Error("Nobody can log in until the master's config has external_auth.");
    fill(
      backend,
      eauth.map((name) => h("option", {}, name)),
    );
    choice.hidden = eauth.length < 2;
  }

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      if (!backend.value) await offerBackends();
      await post("login?console=1", Object.fromEntries(new FormData(event.target)));
      await onLogin();
    } catch (error) {
      alert.textContent =
        error.status === 401 ? "The name or the password is wrong, or too many tries have failed." : error.message;
    }
    button.disabled = false;
  }

  offerBackends().catch((error) => (alert.textContent = error.message));
  return h(
    "main.login",
    {},
    h(
      "form.card",
      { onsubmit },
      h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), h("h1", {}, "tmaster")),
      alert,
      h(
        "label",
        {},
        "User name",
        h("input", { name: "username", required: true, autocomplete: "username", autocapitalize: "none" }),
      ),
      h(
        "label",
        {},
        "Password",
        h("input", { name: "password", type: "password", required: true, autocomplete: "current-password" }),
      ),
      choice,
      button,
    ),
  );
}
