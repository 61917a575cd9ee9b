import { open } from "./net.mjs";

const MAX_TOKENS = 512;
const element = (id) => document.getElementById(id);

// BERT's WordPiece: each word is split into the longest pieces that the vocabulary has.
function tokenize(vocabulary, text) {
  const plain = text.toLowerCase().normalize("NFD").replace(/\p{Mn}/gu, "");
  const words = plain.match(/\p{sc=Han}|[\p{P}!-\/:-@\[-`{-~]|[^\s\p{sc=Han}\p{P}!-\/:-@\[-`{-~]+/gu) ?? [];
  const pieces = words.flatMap((word) => {
    const found = [];
    for (let start = 0, end; start < word.length; start = end) {
      const piece = () => (start ? "##" : "") + word.slice(start, end);
      for (end = word.length; end > start && !vocabulary.has(piece()); ) end--;
      if (end === start) return ["[UNK]"];
      found.push(piece());
    }
    return found;
  });
  return ["[CLS]", ...pieces.slice(0, MAX_TOKENS - 2), "[SEP]"].map((piece) => vocabulary.get(piece));
}

// A unit vector. Each sentence runs at its own length, with no padding.
async function embed(model, ids) {
  const tensor = (numbers) => ({ data: BigInt64Array.from(numbers, BigInt), dims: [1, ids.length] });
  const { last_hidden_state: tokens } = await model.run({
    input_ids: tensor(ids),
    attention_mask: tensor(ids.map(() => 1)),
    token_type_ids: tensor(ids.map(() => 0)),
  });
  const total = new Float32Array(tokens.dims[2]);
  tokens.data.forEach((x, n) => (total[n % total.length] += x));
  const norm = Math.hypot(...total);
  return total.map((x) => x / norm);
}

function row({ sentence, likeness }) {
  const item = document.createElement("li");
  item.append(Object.assign(document.createElement("meter"), { value: likeness }), sentence);
  return item;
}

async function main() {
  const [model, listed] = await Promise.all([open(), fetch("vocabulary.json").then((x) => x.json())]);
  const [vocabulary, vectors] = [new Map(Object.entries(listed)), new Map()];

  async function search() {
    const question = await embed(model, tokenize(vocabulary, element("question").value));
    const ranked = [];
    for (const sentence of element("sentences").value.split("\n").filter((x) => x.trim())) {
      if (!vectors.has(sentence)) vectors.set(sentence, await embed(model, tokenize(vocabulary, sentence)));
      ranked.push({ sentence, likeness: vectors.get(sentence).reduce((sum, x, n) => sum + x * question[n], 0) });
    }
    element("results").replaceChildren(...ranked.sort((a, b) => b.likeness - a.likeness).map(row));
    element("status").textContent = "The likeliest answers first:";
  }

  addEventListener("input", search);
  await search();
}

main().catch((error) => (element("status").textContent = error.message));
