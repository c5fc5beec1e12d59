cmake_minimum_required(VERSION 3.24)
project(jitney_ops LANGUAGES CXX)
