/** Reads `vimServiceVersions.xml` and `vsanServiceVersions.xml`. Too old a version in SOAPAction hides newer fields. */

const listed = (xml: string): string[] =>
  [...xml.matchAll(/<version>([\w. ]{1,40})<\/version>/g)].flatMap((match) => match[1] ?? []);

/** The newest comes first, but a pre-release name such as `uA046D008` does not say which properties exist. */
export const vimVersionIn = (xml: string): string | undefined => listed(xml).find((each) => /^\d+(\.\d+)+$/.test(each));

/** These have names such as `vSAN 7.0U3`. */
export const vsanVersionIn = (xml: string): string | undefined => listed(xml)[0];
