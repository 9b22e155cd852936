// What announces a final answer, as the sources of regular expressions.

/** A Markdown heading such as "#### Step 1" or "#### 2. Add" is no marker. */
export const HASHES = String.raw`####(?!\s{0,9}\d+\. [A-Z]| ?[A-Z][a-z])`;

/** For the flags `im`. It takes in the bullet of a list, which is no minus sign. */
export const PHRASE = String.raw`(?:\banswers?(?: is\b:?| are\b:?|\*{0,2} ?[:=])|^A:)(?:[* ]{0,3}\n\s{0,9}- )?`;
