#pragma once

#define CUBE_VERSION "0.1.0"
