#include "api-gw/template/recipe.h"

#include "api-gw/frame/field.h"
#include "common/base/alloc.h"
#include "common/base/text.h"

enum {
    STAGES_MAX = 64,
    STEPS_MAX = 500, /* a stage */
    ARGS_MAX = 1000,
    NAME_SIZE = 512,
    COMMAND_MAX = 100 << 10,
    SECRET_MAX = 16 << 10,
    TITLE_SIZE = 400,
};

static const struct step_type {
    const char *name;
    Cube__BuildStep__Kind kind;
    /* In E2B's form, the arguments after this many are the user and the mode. */
    size_t own_args;
} step_types[] = {
    {"RUN", CUBE__BUILD_STEP__KIND__SHELL, 1},
    {"COPY", CUBE__BUILD_STEP__KIND__COPY, 2},
    {"ADD", CUBE__BUILD_STEP__KIND__ADD, 2},
    {"ENV", CUBE__BUILD_STEP__KIND__ENV, ARGS_MAX},
    {"ARG", CUBE__BUILD_STEP__KIND__ARG, ARGS_MAX},
    {"WORKDIR", CUBE__BUILD_STEP__KIND__WORKDIR, 1},
    {"USER", CUBE__BUILD_STEP__KIND__USER, 1},
    {"EXEC", CUBE__BUILD_STEP__KIND__EXEC, ARGS_MAX},
    {"WRITE", CUBE__BUILD_STEP__KIND__WRITE, 3},
};

static char *text_of(const json_t *object, const char *key)
{
    return (char *)json_get_text(object, key);
}

static void make_title(const Cube__BuildStep *step, const char *type, char title[TITLE_SIZE])
{
    bool sets_values = step->kind == CUBE__BUILD_STEP__KIND__ENV;
    text_copy(title, TITLE_SIZE, type);
    /* Values may be secrets, and the log is for the whole team. */
    for (size_t i = 0; i < step->n_args; i += 1 + sets_values)
        text_format(title + strlen(title), TITLE_SIZE - strlen(title), " %s", step->args[i]);
}

static Cube__BuildStep *read_step(json_t *object, bool e2b_form, struct error *err)
{
    static const struct field fields[] = {
        {"type", FIELD_TEXT, 1, 16, true},
        {"args", FIELD_TEXT_LIST, .max = ARGS_MAX},
        {"filesHash", FIELD_TEXT, .max = 128},
        {"force", FIELD_BOOL, .required = false},
        /* The SDKs' notes to themselves. */
        {"forceUpload", FIELD_BOOL, .required = false},
        {"resolveSymlinks", FIELD_BOOL, .required = false},
        {"gzip", FIELD_BOOL, .required = false},
        /* Ours. */
        {"user", FIELD_TEXT, .max = NAME_SIZE},
        {"mode", FIELD_TEXT, .max = NAME_SIZE},
        {"fromStage", FIELD_INT, 1, STAGES_MAX, false},
        {"title", FIELD_TEXT, .max = TITLE_SIZE},
    };
    if (!fields_check(object, "steps[]", fields, ARRAY_SIZE(fields), err))
        return NULL;
    const struct step_type *type = NULL;
    for (size_t i = 0; i < ARRAY_SIZE(step_types); i++)
        if (strcasecmp(step_types[i].name, text_of(object, "type")) == 0)
            type = &step_types[i];
    if (!type) {
        error_format(err, ERROR_INVALID, "the step type '%s' is not supported",
                     text_of(object, "type"));
        return NULL;
    }

    Cube__BuildStep step = CUBE__BUILD_STEP__INIT;
    auto_free char **args = field_to_texts(json_object_get(object, "args"), &step.n_args);
    step.kind = type->kind;
    step.args = args;
    step.user = text_of(object, "user");
    step.mode = text_of(object, "mode");
    if (e2b_form && step.n_args > type->own_args) {
        step.user = args[type->own_args];
        step.mode = step.n_args > type->own_args + 1 ? args[type->own_args + 1] : "";
        step.n_args = type->own_args;
    }
    step.files_hash = text_of(object, "filesHash");
    step.from_stage = (uint32_t)field_int(object, "fromStage", 0);
    step.force = field_bool(object, "force", false);
    char title[TITLE_SIZE];
    make_title(&step, type->name, title);
    step.title = *text_of(object, "title") ? text_of(object, "title") : title;
    return message_copy(&step);
}

static bool read_registry(json_t *object, Cube__BuildStage *stage, struct error *err)
{
    static const struct field general[] = {
        {"type", FIELD_TEXT, 1, 16, true},
        {"username", FIELD_TEXT, 1, NAME_SIZE, true},
        {"password", FIELD_TEXT, 0, SECRET_MAX, true},
    };
    static const struct field google[] = {
        {"type", FIELD_TEXT, 1, 16, true},
        {"serviceAccountJson", FIELD_TEXT, 1, SECRET_MAX, true},
    };
    const char *type = text_of(object, "type");
    if (text_equal(type, "gcp")) {
        stage->registry_user = "_json_key";
        stage->registry_password = text_of(object, "serviceAccountJson");
        return fields_check(object, "fromImageRegistry", google, ARRAY_SIZE(google), err);
    }
    if (!text_equal(type, "registry"))
        return error_set(err, ERROR_INVALID,
                         "fromImageRegistry: the type '%.16s' is not supported; give a user name "
                         "and a password, such as 'AWS' and that of `aws ecr get-login-password`",
                         type);
    stage->registry_user = text_of(object, "username");
    stage->registry_password = text_of(object, "password");
    return fields_check(object, "fromImageRegistry", general, ARRAY_SIZE(general), err);
}

/* The fields of a stage come first, so that a stage is checked against just those. */
static const struct field body_fields[] = {
    {"fromImage", FIELD_TEXT, .max = NAME_SIZE},
    {"fromTemplate", FIELD_TEXT, .max = NAME_SIZE},
    {"fromImageRegistry", FIELD_OBJECT, .required = false},
    {"fromArchive", FIELD_TEXT, .max = 128},
    {"fromStage", FIELD_INT, 1, STAGES_MAX, false},
    {"steps", FIELD_ARRAY, .max = STEPS_MAX},
#define STAGE_FIELD_COUNT 6
    {"stages", FIELD_ARRAY, .max = STAGES_MAX},
    {"force", FIELD_BOOL, .required = false},
    {"startCmd", FIELD_TEXT, .max = COMMAND_MAX},
    {"readyCmd", FIELD_TEXT, .max = COMMAND_MAX},
    {"pool", FIELD_INT, 0, INT32_MAX, false},
};

static bool add_stage(Cube__BuildRecipe *recipe, json_t *object, struct error *err)
{
    Cube__BuildStage head = CUBE__BUILD_STAGE__INIT;
    head.image = text_of(object, "fromImage");
    head.template_name = text_of(object, "fromTemplate");
    head.archive = text_of(object, "fromArchive");
    head.stage = (uint32_t)field_int(object, "fromStage", 0);
    int sources = !!*head.image + !!*head.template_name + !!*head.archive + !!head.stage;
    if (sources > 1 || (sources == 0 && !recipe->dockerfile))
        return error_set(err, ERROR_INVALID, "give one of fromImage and fromTemplate");
    json_t *registry = json_object_get(object, "fromImageRegistry");
    if (registry && !read_registry(registry, &head, err))
        return false;

    Cube__BuildStage *stage = message_copy(&head);
    array_append(recipe->stages, recipe->n_stages, stage);
    json_t *steps = json_object_get(object, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        Cube__BuildStep *step = read_step(json_array_get(steps, i), !recipe->dockerfile, err);
        if (!step)
            return false;
        array_append(stage->steps, stage->n_steps, step);
    }
    return true;
}

Cube__BuildRecipe *recipe_from_json(json_t *body, struct error *err)
{
    if (!fields_check(body, "", body_fields, ARRAY_SIZE(body_fields), err))
        return NULL;
    json_t *stages = json_object_get(body, "stages");
    Cube__BuildRecipe head = CUBE__BUILD_RECIPE__INIT;
    head.dockerfile = stages != NULL;
    head.force = field_bool(body, "force", false);
    head.start_command = text_of(body, "startCmd");
    head.ready_command = text_of(body, "readyCmd");
    head.pool = (uint32_t)field_int(body, "pool", 0);
    auto_message Cube__BuildRecipe *recipe = message_copy(&head);
    if (!stages)
        return add_stage(recipe, body, err) ? take_pointer(&recipe) : NULL;

    for (size_t i = 0; i < STAGE_FIELD_COUNT; i++) {
        if (json_object_get(body, body_fields[i].name)) {
            error_format(err, ERROR_INVALID, "%s cannot be given with stages", body_fields[i].name);
            return NULL;
        }
    }
    for (size_t i = 0; i < json_array_size(stages); i++) {
        json_t *stage = json_array_get(stages, i);
        if (!fields_check(stage, "stages[]", body_fields, STAGE_FIELD_COUNT, err) ||
            !add_stage(recipe, stage, err))
            return NULL;
    }
    return take_pointer(&recipe);
}
