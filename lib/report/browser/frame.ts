// The fixed parts of the browser of samples. main.ts fills them, and removes `.shading` where nothing can be shaded.
import { html, type Markup } from '../../text/html.js';

export const BROWSER_FRAME: Markup = html`<noscript>The samples need JavaScript.</noscript>
<div id="browser" hidden>
  <div class="toolbar">
    <input type="search" name="search" placeholder="Search" aria-label="Search">
    <label>Show <select name="filter"></select></label>
    <label>Sort by <select name="order"></select></label>
    <label class="shading">Shade by <select name="shade"></select></label>
    <span role="status"></span>
    <span class="scale"></span>
  </div>
  <div class="tasks" role="radiogroup" aria-label="Tasks"></div>
  <div class="view"></div>
  <footer>
    <output class="shading">Point at a token for its numbers.</output>
    <span class="keys">
      <span><kbd>j</kbd> <kbd>k</kbd> task</span>
      <span class="shading"><kbd>←</kbd> <kbd>→</kbd> token</span>
      <span class="shading"><kbd>s</kbd> shade</span>
      <span><kbd>/</kbd> search</span>
    </span>
  </footer>
</div>`;
