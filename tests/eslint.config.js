import js from '@eslint/js'
import globals from 'globals'

const dashboard = ['api-gw/dashboard/**/*.js']

export default [
  js.configs.recommended,
  { ignores: dashboard, languageOptions: { globals: globals.node } },
  { files: dashboard, languageOptions: { globals: globals.browser } },
]
