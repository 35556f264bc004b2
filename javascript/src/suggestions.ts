// The "did you mean" of an unknown label. It selects what Python's difflib does.

const MAX_MATCH_COUNT = 3;
const MIN_SIMILARITY = 0.6;

/** Returns the `labels` that are most similar to `text`, ignoring case, best first. */
export function findCloseMatches(text: string, labels: readonly string[]): string[] {
  const query = text.toLowerCase();
  return labels
    .map((label) => {
      const key = label.toLowerCase();
      const similarity = (2 * countMatchingCharacters(key, query)) / (key.length + query.length);
      return { label, key, similarity };
    })
    .filter(({ similarity }) => similarity >= MIN_SIMILARITY)
    .sort((a, b) => b.similarity - a.similarity || (a.key < b.key ? 1 : -1))
    .slice(0, MAX_MATCH_COUNT)
    .map(({ label }) => label);
}

/** Ratcliff-Obershelp: the longest common substring, plus the matches on each side of it. */
function countMatchingCharacters(a: string, b: string): number {
  let [startA, startB, maxLength] = [0, 0, 0];
  for (let i = 0; i < a.length; i++) {
    for (let j = 0; j < b.length; j++) {
      let length = 0;
      while (i + length < a.length && a[i + length] === b[j + length]) length++;
      if (length > maxLength) [startA, startB, maxLength] = [i, j, length];
    }
  }
  if (maxLength === 0) return 0;
  return (
    countMatchingCharacters(a.slice(0, startA), b.slice(0, startB)) +
    maxLength +
    countMatchingCharacters(a.slice(startA + maxLength), b.slice(startB + maxLength))
  );
}
