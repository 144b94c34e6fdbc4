// Turns a cell into a script: types go, and imports become declarations that later cells can see.
import { createRequire } from "node:module";

// The name of the global function that takes the place of import().
export const IMPORT = "__import";

// Loading the compiler takes a moment, so it waits for a cell that needs it.
const compiler = () => createRequire("/usr/share/nodejs/")("typescript");

function declarationOf(ts, node) {
  const module = `await ${IMPORT}(${node.moduleSpecifier.getText()})`;
  const { name, namedBindings: bindings, isTypeOnly } = node.importClause ?? {};
  if (isTypeOnly) return "";
  const declarators = name ? [`{ default: ${name.text} }`] : [];
  if (bindings && ts.isNamespaceImport(bindings)) declarators.push(bindings.name.text);
  else if (bindings) {
    const values = bindings.elements.filter((element) => !element.isTypeOnly);
    const pairs = values.map((e) => `${(e.propertyName ?? e.name).getText()}: ${e.name.text}`);
    declarators.push(`{ ${pairs.join(", ")} }`);
  }
  return declarators.map((pattern) => `var ${pattern} = ${module};`).join("") || `void (${module});`;
}

function withoutModuleSyntax(ts, code, fileName) {
  const source = ts.createSourceFile(fileName, code, ts.ScriptTarget.ESNext, true);
  let result = "";
  let copied = 0;
  const replace = (node, text) => {
    result += code.slice(copied, node.getStart()) + text;
    copied = node.end;
  };
  const visit = (node) => {
    if (ts.isImportDeclaration(node)) replace(node, declarationOf(ts, node));
    else if (node.kind === ts.SyntaxKind.ImportKeyword) replace(node, IMPORT);
    else if (node.kind === ts.SyntaxKind.ExportKeyword && node.parent.parent === source)
      replace(node, "");
    else ts.forEachChild(node, visit);
  };
  visit(source);
  return result + code.slice(copied);
}

export function rewrite(code, language) {
  const typed = language === "typescript";
  if (/\b(import|export)\b/.test(code))
    code = withoutModuleSyntax(compiler(), code, typed ? "cell.ts" : "cell.js");
  if (!typed) return code;

  const ts = compiler();
  const compilerOptions = { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ESNext };
  const output = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true });
  const [problem] = output.diagnostics;
  if (problem) throw new SyntaxError(ts.flattenDiagnosticMessageText(problem.messageText, "\n"));
  return output.outputText;
}
